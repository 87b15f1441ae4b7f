package testbed

import "fmt"

// JSONPayload returns the nth of a series of documents of about 3 KB, which compress
// as an application's do.
func JSONPayload(n int) []byte {
	doc := fmt.Appendf(nil, `{"order":%d,"items":[`, n)
	for i := range 30 {
		doc = fmt.Appendf(doc, `{"sku":"part-%d","quantity":%d,"currency":"EUR","warehouse":"north","status":"reserved"},`, n+i, i%7)
	}
	return append(doc[:len(doc)-1], "]}"...)
}
