"""What every public module needs to call the engine: arguments, threads and background jobs."""
