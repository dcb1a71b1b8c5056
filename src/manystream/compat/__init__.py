"""Stand-ins for other tools' commands and classes, so that existing scripts work with little or no change."""
