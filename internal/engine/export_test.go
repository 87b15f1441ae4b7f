package engine

// SetSeed makes a session's placement repeatable. It must precede Connect.
func (s *Session) SetSeed(seed uint64) { s.seed = seed }
