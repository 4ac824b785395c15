"""Work that can be watched, stopped and taken up again, from any machine that sees its folder."""
