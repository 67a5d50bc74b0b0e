"""The command line: dispatch, help, exit statuses, and all output to the terminal."""
