// Package jsbed measures what a JetStream application sees while the servers
// under it restart or die. A [Cluster] has the faults, a [Feed] writes numbered
// messages, and each [App] reads them in every way that nats.go offers.
//
//	cluster := jsbed.StartCluster(t, jsbed.ClusterConfig{})
//	feed := jsbed.StartFeed(t, cluster.ConnectHidden(), jsbed.DefaultInterval)
//	app := feed.StartApp(t, nc, jsbed.AppConfig{Name: "mine"})
//	cluster.Roll()
//	report := app.Finish(time.Minute)
//
// As in package testbed, everything ends with the test, and functions that can
// fail end the test.
package jsbed
