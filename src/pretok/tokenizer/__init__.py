"""Text to ids: presets, vocabulary files, chat, and the encoders behind them."""
