from pretok.cli.commands import main

main()
