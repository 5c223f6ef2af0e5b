"""What is remembered: records, their storage and their exchange."""
