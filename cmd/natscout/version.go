package main

import "runtime/debug"

// stamp is the version of a release, set with -ldflags "-X main.stamp=VERSION".
var stamp string

// version returns the stamp, or else the version that the Go tool has recorded.
// In a clone that is the tag, or a pseudo-version that names the commit.
func version() string {
	if stamp != "" {
		return stamp
	}
	info, ok := debug.ReadBuildInfo()
	if ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "v0.0.0-dev (commit not recorded: build with -buildvcs=true in a git clone)"
}
