// This module keeps Watermill out of natscout's go.mod. It is not tidy on purpose:
// watermill_test.go builds it with -mod=mod, so that all else follows natscout's versions.
module github.com/natscout/natscout/interop/testdata/watermill

go 1.21

require (
	github.com/ThreeDotsLabs/watermill-nats/v2 v2.1.3
	github.com/natscout/natscout v0.0.0
)

replace github.com/natscout/natscout => ../../..
