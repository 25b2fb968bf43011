"""What the driver makes of receipts.

The `ledger` goes through them in the input's order. It keeps an `account` for each source, and asks `lines`
where in its file a task starts.
"""
