"""The files that other people's recorders write. Each format's module gives `RecordedCall`s."""
