# The agent's settings; /usr/share/doc/davit/reference/security.md explains them.
# After a change, run `systemctl restart davit-agent`. Volumes go on serving.

# tls:
#   certificate: agent.pem
#   key: agent.key
#   clientCa: clients.pem
# deviceFileFolders: [/srv/davit]
# backupFolder: /mnt/backups
# logFormat: json
