"""What a run writes: its folder, its event log and its transcripts."""
