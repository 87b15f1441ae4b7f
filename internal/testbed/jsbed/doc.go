// Package jsbed measures what a JetStream application sees while the servers
// under it restart or die. A [Feed] writes numbered messages, and each [App] reads
// them in every way that nats.go offers. Package natscouttest has the faults.
//
//	feed := jsbed.StartFeed(t, onBystander, jsbed.DefaultInterval)
//	app := feed.StartApp(t, nc, jsbed.AppConfig{Name: "mine"})
//	cluster.Server("n1").LameDuck()
//	report := app.Finish(time.Minute)
//
// As in package testbed, everything ends with the test, and functions that can
// fail end the test.
package jsbed
