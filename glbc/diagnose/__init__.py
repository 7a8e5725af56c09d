"""`glbc plan`, `status`, `gc` and `check`: read, explain and print. Nothing here connects."""
