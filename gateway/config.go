package gateway

import "mmgate/gateway/internal/config"

// Config is a checked configuration with its defaults filled in. It comes from
// Load or from MMProxyFlags, and must not be changed afterwards.
type Config = config.Config

// MMProxyFlags are go-mmproxy's flags. Their Config method builds the
// configuration that behaves as go-mmproxy does with them.
type MMProxyFlags = config.MMProxyFlags

// Load reads the config file at path. Its error has a line for each mistake,
// with the file, the line and the cure.
func Load(path string) (*Config, error) { return config.Load(path) }
