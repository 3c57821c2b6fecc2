"""From a training plan to what is served, and the checks that the two agree."""
