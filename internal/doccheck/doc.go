// Package doccheck tests the Markdown pages in the module's root and in docs:
// their Go snippets compile, their examples parse and their links lead somewhere.
package doccheck
