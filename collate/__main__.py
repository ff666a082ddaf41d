"""`python -m collate` is the `versus` command."""

from versus.cli import main

if __name__ == "__main__":
    main()
