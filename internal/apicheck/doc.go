// Package apicheck tests that the module's exported API is the one in api.txt.
// To add new exports to that file:
//
//	go test ./internal/apicheck -record-api
package apicheck
