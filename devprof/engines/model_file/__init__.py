"""What the engines that run a model file have in common. Each has its own folder beside this one."""
