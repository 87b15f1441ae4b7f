// Package interop holds the tests that run natscout with other people's
// programs: nginx, nats-server 2.9 and the NATS client for Node.js, which
// scripts/programs gets, and Watermill, which has a module of its own in testdata.
package interop
