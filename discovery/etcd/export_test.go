package etcd

const PageSize = pageSize

// MaxKeys lowers the limit, which is slow to reach in a real etcd.
func MaxKeys(n int64) Option { return func(b *backend) { b.maxKeys = n } }
