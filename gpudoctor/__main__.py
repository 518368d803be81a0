"""The entry point. It imports nothing else until the import path is safe."""

import gc
import os
import sys

_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # most of a short run is imports, which leave no garbage to find


def _put_users_folders_last() -> None:
    """PYTHONPATH and the working directory are the job's, and may hold any json.py or old `packaging`."""
    users = {os.path.abspath(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry}
    if __name__ == "__main__":  # python -m puts the working directory first
        users.add(sys.path[0])
    sys.path.sort(key=lambda entry: entry in users)


def _fill_closed_streams() -> None:
    """Or the next file or pipe would take the place of standard output."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


def main() -> None:
    if None in (sys.stdin, sys.stdout, sys.stderr):
        _fill_closed_streams()
    _put_users_folders_last()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        from gpudoctor.doctor import cli
    except KeyboardInterrupt:
        sys.exit(130)
    except ImportError as error:
        # Python's own exit code, 1, would tell a gate that the machine is faulty.
        print(f"gpudoctor: its own installation is broken: {error}", file=sys.stderr)
        sys.exit(4)
    cli.main()


if __name__ == "__main__":
    main()
