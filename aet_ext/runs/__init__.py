"""The run folder, its record, and every migration."""
