"""Works on a board: connects, examines it, deploys files and runs programs. It interprets nothing."""
