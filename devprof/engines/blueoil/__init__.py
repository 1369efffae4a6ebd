"""All that devprof knows of Blueoil. The rest of the package sees it through `devprof.project.Project`."""
