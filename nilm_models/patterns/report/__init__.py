"""What a run hands back: tables, sentences and pages."""
