"""Targets that run under qemu-user on this machine."""


def with_own_lock(folder, name):
    """Returns a target file like the built-in `name`, whose work folder and lock lie in `folder`."""
    path = folder / f"own-{name}.toml"
    path.write_text(f'extends = "{name}"\nwork_root = "{folder}/root"\n')
    return path
