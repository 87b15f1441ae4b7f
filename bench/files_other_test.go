//go:build !unix

package bench

// lackOfFiles finds no limit to check.
func lackOfFiles(int) string { return "" }
