"""The code that works with torch itself. `import ferrule` imports none of it."""
