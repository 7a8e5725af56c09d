"""One module for each subcommand. Each has `main(argv) -> int`, and is imported only when run."""
