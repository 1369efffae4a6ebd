"""Sets two things side by side: layer dumps, sequences of inputs, or whole runs."""
