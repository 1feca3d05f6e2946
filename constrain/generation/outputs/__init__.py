"""Results, partial values, and what a streamer is sent."""
