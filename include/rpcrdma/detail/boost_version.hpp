// Stops the compiler as language.hpp does.
#pragma once

#include <boost/version.hpp>
#include <rpcrdma/detail/language.hpp>

#if BOOST_VERSION < 108100
#include "the C++ API of rpcrdma needs Boost 1.81 or later"
#endif
