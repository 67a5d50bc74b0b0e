"""The exception for errors that a user can correct."""


class UserError(Exception):
    """Invalid input or an invalid setting. The message gives the cause and the fix; the CLI shows no traceback."""
