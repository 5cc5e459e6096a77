//! NVMe status fields, without their phase bit.

pub const SUCCESS: u16 = 0;
pub const COMMAND_SEQUENCE_ERROR: u16 = 0x00c;
pub const WRITE_PROTECTED: u16 = 0x020;
pub const CONNECT_BUSY: u16 = 0x181;
pub const CONNECT_INVALID_PARAMETERS: u16 = 0x182;
pub const CONNECT_INVALID_HOST: u16 = 0x184;
pub const AUTHENTICATION_REQUIRED: u16 = 0x191;
pub const PATH_INACCESSIBLE: u16 = 0x302;

pub const DO_NOT_RETRY: u16 = 1 << 14;
