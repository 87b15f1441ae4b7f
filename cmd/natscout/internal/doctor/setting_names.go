package doctor

// settingNames are the names by which a fix refers to the user's settings.
type settingNames struct {
	login, ca, certificate, tlsFirst, tls, leaf string
}

var (
	flagNames = settingNames{
		login:       "--creds, --nkey, --token, or --user and --password",
		ca:          "--tlsca",
		certificate: "--tlscert and --tlskey",
		tlsFirst:    "--tlsfirst",
		tls:         "TLS flags",
		leaf:        "--leaf",
	}
	fileKeyNames = settingNames{
		login:       `"credentials", "nkey", "token", or "user" and "password" in the file`,
		ca:          `"ca_file" in the file's "tls" block`,
		certificate: `"cert_file" and "key_file" in the file's "tls" block`,
		tlsFirst:    `"handshake_first" in the file's "tls" block`,
		tls:         `"tls" block in the file`,
		leaf:        `"leaf: true" to the file`,
	}
)
