"""Works through a run of one or many jobs, and through folders of finished runs."""
