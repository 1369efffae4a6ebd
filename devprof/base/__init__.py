"""What any part of devprof may need: units, text, deadlines, progress, files, locks and tools."""
