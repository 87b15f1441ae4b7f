package natsconn

import (
	"cmp"
	"context"
	"crypto/tls"
	"net/http"

	"github.com/nats-io/nats.go"

	"github.com/natscout/natscout/discovery"
)

// adoptTLS turns nats.go's TLS options into settings.
func adoptTLS(s *discovery.Settings, o nats.Options) error {
	s.TLSFirst = s.TLSFirst || o.TLSHandshakeFirst
	custom := o.TLSConfig != nil || o.TLSCertCB != nil || o.RootCAsCB != nil
	if s.TLS != nil || s.GetTLS != nil {
		if custom {
			return conflict("nats.Secure, RootCAs, ClientCert or ClientTLSConfig", "Defaults.TLS or GetTLS")
		}
		return nil
	}
	if !custom && !o.Secure {
		return nil
	}

	s.GetTLS = func(context.Context, discovery.Server) (*tls.Config, error) {
		cfg := o.TLSConfig.Clone()
		if cfg == nil {
			cfg = &tls.Config{MinVersion: tls.VersionTLS12}
		}
		if o.TLSCertCB != nil {
			cert, err := o.TLSCertCB()
			if err != nil {
				return nil, err
			}
			cfg.Certificates = []tls.Certificate{cert}
		}
		if o.RootCAsCB != nil {
			var err error
			if cfg.RootCAs, err = o.RootCAsCB(); err != nil {
				return nil, err
			}
		}
		return cfg, nil
	}
	return nil
}

// adoptLogin turns nats.go's login options into settings.
func adoptLogin(s *discovery.Settings, o nats.Options) error {
	switch {
	case o.User+o.Password+o.Token+o.Nkey == "" && o.UserInfo == nil && o.TokenHandler == nil && o.UserJWT == nil:
		return nil
	case s.Login != nil:
		return conflict("a nats login option", "Defaults.Login")
	case o.UserJWT != nil && o.Nkey != "":
		return nats.ErrNkeyAndUser
	case o.Nkey != "" && o.SignatureCB == nil:
		return nats.ErrNkeyButNoSigCB
	case o.UserInfo != nil && o.User+o.Password != "":
		return nats.ErrUserInfoAlreadySet
	case o.TokenHandler != nil && o.Token != "":
		return nats.ErrTokenAlreadySet
	}
	s.Login = optionLogin(o)
	return nil
}

func optionLogin(o nats.Options) *discovery.Login {
	return &discovery.Login{Get: func(context.Context, discovery.Server) (*discovery.Login, error) {
		login := &discovery.Login{User: o.User, Password: o.Password, Token: o.Token, NKey: o.Nkey}
		if o.UserInfo != nil {
			login.User, login.Password = o.UserInfo()
		}
		if o.TokenHandler != nil {
			login.Token = o.TokenHandler()
		}
		if o.UserJWT != nil {
			var err error
			if login.JWT, err = o.UserJWT(); err != nil {
				return nil, err
			}
		}
		if login.JWT != "" || login.NKey != "" {
			login.Sign = o.SignatureCB
		}
		return login, nil
	}}
}

// adoptWebSocket adds nats.go's WebSocket options to the settings.
func adoptWebSocket(s *discovery.Settings, o nats.Options) error {
	headers := len(o.WebSocketConnectionHeaders) > 0 || o.WebSocketConnectionHeadersHandler != nil
	if !headers && !o.Compression && o.ProxyPath == "" {
		return nil
	}
	ws := *cmp.Or(s.WebSocket, &discovery.WebSocket{})
	switch {
	case headers && (len(ws.Header) > 0 || ws.GetHeader != nil):
		return conflict("a nats WebSocket header option", "Defaults.WebSocket.Header or GetHeader")
	case o.ProxyPath != "" && ws.Path != "":
		return conflict("nats.ProxyPath", "Defaults.WebSocket.Path")
	case o.WebSocketConnectionHeadersHandler != nil:
		ws.GetHeader = func(context.Context, discovery.Server) (http.Header, error) {
			return o.WebSocketConnectionHeadersHandler()
		}
	case headers:
		ws.Header = o.WebSocketConnectionHeaders.Clone()
	}
	ws.Compression, ws.Path = ws.Compression || o.Compression, cmp.Or(ws.Path, o.ProxyPath)
	s.WebSocket = &ws
	return nil
}
