// Wine 8 lacks bcryptprimitives.dll, from which Rust's standard library takes random bytes.
#include <windows.h>

// After the header that declares its types.
#include <ntsecapi.h>

__declspec(dllexport) BOOL WINAPI ProcessPrng(BYTE *bytes, SIZE_T size) { return RtlGenRandom(bytes, (ULONG)size); }
