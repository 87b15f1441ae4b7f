package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"
)

// writeStatus prints a row for each server, and below them whatever speaks against a restart.
func writeStatus(w io.Writer, s style, r statusReport) error {
	header := []string{"SERVER", "CLUSTER", "STATE", "VERSION", "ZONE", "UPTIME", "CLIENTS", "MOVABLE", "LEAFS", "LEADS", "BEHIND", "RESTART"}
	if err := writeTable(w, s, header, statusRows(r)); err != nil {
		return err
	}

	var lines []string
	note := func(c color, subject, rest string) {
		lines = append(lines, s.paint(c, subject)+" "+s.paint(plain, rest))
	}
	if r.MetaLeader != "" || r.Streams > 0 {
		summary := fmt.Sprintf("streams %d, consumers %d", r.Streams, r.Consumers)
		if r.MetaLeader != "" {
			summary += ", meta leader " + r.MetaLeader
		}
		note(bold, "JetStream:", summary)
	}
	for _, warning := range r.Warnings {
		note(yellow, "warning:", warning)
	}
	for _, server := range r.Servers {
		name := cmp.Or(server.Name, server.URL)
		if server.Error != "" {
			note(red, name, "does not answer: "+server.Error)
			continue
		}
		if len(server.Behind) > 0 {
			note(yellow, name, "is behind in "+server.behindNames)
		}
		for _, reason := range server.Verdict.Reasons {
			note(red, "Stopping "+name, reason)
		}
	}
	if r.Safe {
		lines = append(lines, s.paint(green, "Any one server may be restarted now."))
	}
	_, err := fmt.Fprintf(w, "\n%s\n", strings.Join(lines, "\n"))
	return err
}

// statusRows leaves empty the columns that do not apply to this cluster, so that the table omits them.
func statusRows(r statusReport) [][]cell {
	some := func(has func(serverStatus) bool) bool { return slices.ContainsFunc(r.Servers, has) }
	leafNodes := some(func(s serverStatus) bool { return s.LeafNodes > 0 })
	jetStream := some(func(s serverStatus) bool { return s.Leaders > 0 || len(s.Behind) > 0 })
	clusters := map[string]bool{}
	for _, s := range r.Servers {
		if s.Cluster != "" {
			clusters[s.Cluster] = true
		}
	}

	var rows [][]cell
	for _, s := range r.Servers {
		count := func(shown bool, n int) cell {
			if !shown || s.Error != "" {
				return cell{}
			}
			return cell{text: strconv.Itoa(n)}
		}
		var clusterName, uptime cell
		if len(clusters) > 1 {
			clusterName.text = s.Cluster
		}
		if !s.Start.IsZero() {
			uptime.text = roughDuration(r.Time.Sub(s.Start))
		}
		state, restart := cell{strings.ReplaceAll(s.State, "_", " "), yellow}, cell{"not safe", red}
		switch s.State {
		case stateUp:
			state.color = green
		case stateAway:
			state.color = red
		}
		if s.Error != "" {
			restart = cell{}
		}
		if s.Verdict.Safe {
			restart = cell{"safe", green}
		}
		rows = append(rows, []cell{
			{text: cmp.Or(s.Name, s.URL)}, clusterName, state, {text: s.Version}, {text: s.Zone}, uptime,
			count(true, s.Clients), count(true, s.Movable), count(leafNodes, s.LeafNodes),
			count(jetStream, s.Leaders), count(jetStream, len(s.Behind)), restart,
		})
	}
	return rows
}

// roughDuration gives d in one unit. A server whose clock is ahead gets "0s".
func roughDuration(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d >= 2*day:
		return fmt.Sprintf("%dd", d/day)
	case d >= 2*time.Hour:
		return fmt.Sprintf("%dh", d/time.Hour)
	case d >= 2*time.Minute:
		return fmt.Sprintf("%dm", d/time.Minute)
	}
	return fmt.Sprintf("%ds", max(0, d/time.Second))
}
