from pretok.cli import main

main()
