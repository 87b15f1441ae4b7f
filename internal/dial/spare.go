package dial

import (
	"bufio"
	"io"

	"github.com/natscout/natscout/internal/proto"
)

// A spare stream has no subscription and no reader yet.

// RoundTrip sends a PING on a spare stream and waits for the PONG.
func (s *Stream) RoundTrip() error {
	if _, err := io.WriteString(s, proto.PingLine); err != nil {
		return err
	}
	return s.awaitPong()
}

// Idle answers the server's PINGs on a spare stream, until that ends.
func (s *Stream) Idle() {
	for s.awaitPong() == nil {
		continue
	}
}

func (s *Stream) awaitPong() error {
	for lines := bufio.NewReader(byteWise{s}); ; {
		line, err := lines.ReadBytes('\n')
		if err != nil {
			return err
		}
		switch op, _ := proto.Parse(line); op {
		case proto.Pong:
			return nil
		case proto.Ping:
			_, _ = io.WriteString(s, proto.PongLine) // a failure reaches the reader too
		}
	}
}

// byteWise keeps a bufio.Reader from reading ahead.
type byteWise struct{ io.Reader }

func (r byteWise) Read(p []byte) (int, error) { return r.Reader.Read(p[:1]) }
