from collate.cli import main

main()
