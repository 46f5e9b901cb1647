"""The error that a person can fix."""


class UserError(Exception):
    """Printed without a traceback. The message names the cause and, where it can, the remedy."""

    exit_status = 1


class SettingsError(UserError):
    exit_status = 2
