"""Starting Ray, joining a cluster, and submitting jobs to one."""
