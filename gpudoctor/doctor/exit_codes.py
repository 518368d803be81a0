from enum import IntEnum


class ExitCode(IntEnum):
    OK = 0
    FAULT = 1
    WRONG_CALL = 2
    NO_VERDICT = 3
    BUG = 4
    PREFLIGHT_REFUSED = 125
    CANNOT_EXECUTE = 126
    COMMAND_NOT_FOUND = 127
    INTERRUPTED = 130
