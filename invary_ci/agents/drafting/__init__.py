"""The fault suite that `init` drafts."""
