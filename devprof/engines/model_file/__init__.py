"""The code that all engines for model files share. Each engine has a folder of its own in this one."""
