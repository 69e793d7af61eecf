"""What an administrator does to scans after the fact."""
