package bench

import (
	"bytes"
	"encoding/xml"
	"fmt"
	"html"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The picture has no background. Its colours are middle tones, which have a
// contrast of about 4 to 1 with both a white and a black page.
const (
	grey = "#747c87"
	red  = "#e0443c"
	blue = "#2f7de1"
)

// The layout, in pixels.
const (
	pictureWidth = 760.0
	plotLeft     = 130.0
	plotRight    = 596.0
	rowHeight    = 24.0
	// markGap is the distance within which events share one mark, so that their counts do not collide.
	markGap = 30.0
)

// canvas collects the elements of a picture from top to bottom.
type canvas struct {
	bytes.Buffer
	length time.Duration // of the time axis
	y      float64       // the top of what is drawn next
}

// drawTimelines returns an SVG with the timelines above one time axis.
func drawTimelines(grace time.Duration, lines ...timeline) []byte {
	var (
		c          canvas
		summary    []string
		duplicates []string
	)
	for _, line := range lines {
		c.length = max(c.length, line.length)
	}
	for _, line := range lines {
		c.panel(line)
		summary = append(summary, fmt.Sprintf("%s: %d messages lost, %d requests failed, %d disconnects.",
			line.title, len(line.lost), len(line.failed), len(line.disconnects)))
		duplicates = append(duplicates, thousands(line.duplicates))
	}
	c.axis()
	c.note(fmt.Sprintf("Shaded: the client's server, one of three, goes through lame duck mode (grace period %g s) and is replaced.", grace.Seconds()))
	c.note("Traffic: 5,000 messages a second each way, and 500 requests a second, which fail after a timeout of 1 s.")
	c.note("Circles: planned moves. The connection stays up, and its disconnect and reconnect handlers are called.")
	c.note("One run of each on loopback, so the counts vary. Duplicates: " + strings.Join(duplicates, " and ") + ". Drawn by scripts/bench picture.")

	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%[1]g" height="%[2]g" viewBox="0 0 %[1]g %[2]g" role="img"`+
		` font-family="Helvetica, Arial, sans-serif" font-size="14">`+"\n<title>A rolling restart. %s</title>\n%s</svg>\n",
		pictureWidth, c.y+8, html.EscapeString(strings.Join(summary, " ")), c.Bytes())
}

func (c *canvas) x(at time.Duration) float64 {
	return plotLeft + (plotRight-plotLeft)*at.Seconds()/c.length.Seconds()
}

func (c *canvas) text(x, y float64, colour, attributes, s string) {
	fmt.Fprintf(c, `<text x="%.1f" y="%g" fill="%s"%s>%s</text>`+"\n", x, y, colour, attributes, html.EscapeString(s))
}

func (c *canvas) rect(x, y, width, height float64, colour string, opacity float64) {
	fmt.Fprintf(c, `<rect x="%.1f" y="%g" width="%.1f" height="%g" fill="%s" opacity="%g"/>`+"\n", x, y, width, height, colour, opacity)
}

func (c *canvas) panel(line timeline) {
	c.text(4, c.y+18, grey, ` font-size="16" font-weight="bold"`, line.title)
	c.y += 28
	for i, s := range line.restarts {
		c.rect(c.x(s.from), c.y, c.x(s.to)-c.x(s.from), 3*rowHeight+18, grey, 0.16)
		c.text(c.x(s.from)+4, c.y+14, grey, ` font-size="12"`, fmt.Sprint("restart ", i+1))
	}
	c.y += 18
	c.row("Messages lost", line.lost, line.length, " of "+thousands(line.messages))
	c.row("Requests failed", line.failed, line.length, " of "+thousands(line.requests))
	for _, at := range line.moves {
		fmt.Fprintf(c, `<circle cx="%.1f" cy="%g" r="5" fill="none" stroke="%s" stroke-width="2"/>`+"\n", c.x(at), c.y+rowHeight/2, blue)
	}
	c.row("Disconnects", line.disconnects, line.length, "")
	c.y += 10
}

// row draws one kind of event: a mark and a count where they happened, and their total.
func (c *canvas) row(name string, events []time.Duration, length time.Duration, outOf string) {
	baseline, colour := c.y+17, blue
	if len(events) > 0 {
		colour = red
	}
	c.text(4, baseline, grey, "", name)
	c.rect(plotLeft, c.y+rowHeight/2, c.x(length)-plotLeft, 1, grey, 0.5)
	c.text(plotRight+14, baseline, colour, ` font-weight="bold"`, thousands(len(events))+outOf)
	for len(events) > 0 {
		n := 1
		for n < len(events) && c.x(events[n])-c.x(events[n-1]) < markGap {
			n++
		}
		left, width := c.x(events[0])-1.5, c.x(events[n-1])-c.x(events[0])+3
		c.rect(left, c.y+4, width, rowHeight-8, red, 1)
		c.text(left+width+3, c.y+10, red, ` font-size="12" font-weight="bold"`, thousands(n))
		events = events[n:]
	}
	c.y += rowHeight
}

func (c *canvas) axis() {
	for at := time.Duration(0); at <= c.length; at += 2 * time.Second {
		c.rect(c.x(at), c.y-6, 1, 5, grey, 1)
		c.text(c.x(at), c.y+12, grey, ` font-size="12" text-anchor="middle"`, fmt.Sprintf("%g s", at.Seconds()))
	}
	c.y += 22
}

func (c *canvas) note(s string) {
	c.y += 17
	c.text(4, c.y, grey, ` font-size="12"`, s)
}

// thousands writes a count with commas.
func thousands(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", thousands(n/1000), n%1000)
}

// requireWellFormed parses an SVG, and returns its texts in order.
func requireWellFormed(t *testing.T, svg []byte) []string {
	var parsed struct {
		Texts []string `xml:"text"`
	}
	require.NoError(t, xml.Unmarshal(svg, &parsed))
	return parsed.Texts
}

func TestPictureCountsEachEventOnce(t *testing.T) {
	const s = time.Second
	texts := requireWellFormed(t, drawTimelines(s, timeline{
		title: "a < b", length: 10 * s, messages: 100_020, requests: 999, restarts: []span{{s, 2 * s}},
		lost: []time.Duration{2 * s, 2 * s, 2*s + sampleEvery, 8 * s}, disconnects: []time.Duration{2 * s},
	}))
	want := []string{
		"a < b", "restart 1",
		"Messages lost", "4 of 100,020", "3", "1",
		"Requests failed", "0 of 999",
		"Disconnects", "1", "1",
	}
	assert.Equal(t, want, texts[:len(want)])
}
