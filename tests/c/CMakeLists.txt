yonder_add_test(c_test SOURCES c_test.cpp)
